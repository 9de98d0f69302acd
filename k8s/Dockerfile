# The command, its benchmarks and the CUDA backend. Build it from the repository's root:
#   docker build --file k8s/Dockerfile --tag grainline:0.1.0 .

ARG BUILDER=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package grainline-cli --package grainline-bench --package grainline-cuda \
    && install -D -s target/release/grainline /out/bin/grainline \
    && install -D -s target/release/grainline-bench /out/bin/grainline-bench \
    && install -D -s target/release/libmxl_payload_cuda.so /out/lib/libmxl-payload-cuda.so

FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libfabric1 ibverbs-providers libcap2-bin \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home grainline \
    && install -d -o grainline -g grainline /domain
COPY --from=build /out/ /usr/local/
# For RDMA without root. It is a copy, since a program with a capability cannot start in a container that lacks it.
RUN install -D /usr/local/bin/grainline /usr/local/rdma/grainline \
    && setcap cap_ipc_lock=ep /usr/local/rdma/grainline
# NVIDIA's container runtime brings the driver, which is all that the backend needs.
ENV MXL_DOMAIN=/domain NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
EXPOSE 7440
ENTRYPOINT ["grainline"]
CMD ["--help"]
