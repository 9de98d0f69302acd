//! What only CUDA has: the host program's contexts, and faults.

mod needs_gpu {
    use std::ptr::null_mut;

    use grainline::payload::{Element, Operator, Region};
    use grainline::{Error, WriterOptions};
    use grainline_test_support::{DEADLINE, role, role_command, run};

    use crate::support::{Studio, check_pattern, device, write_pattern};

    /// Calls a driver function whose arguments are all integers or pointers.
    fn driver<const N: usize>(function: &str, arguments: [usize; N]) {
        let mut words = [0; 3];
        words[..N].copy_from_slice(&arguments);
        // SAFETY: each caller passes what its function takes, and the ABI ignores spare words.
        unsafe {
            let library = libloading::Library::new("libcuda.so.1").unwrap();
            let call = library
                .get::<unsafe extern "C" fn(usize, usize, usize) -> u32>(function.as_bytes())
                .unwrap();
            assert_eq!(call(words[0], words[1], words[2]), 0, "{function}");
        }
    }

    /// Calls one that gives a handle through its first argument.
    fn handle(function: &str, [second, third]: [usize; 2]) -> usize {
        let mut result = null_mut::<()>();
        driver(
            function,
            [(&raw mut result).expose_provenance(), second, third],
        );
        result.addr()
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_callers_context_is_kept_and_its_streams_commit() {
        let _turn = crate::support::gpu_turn();
        let (gpu, current) = (device("cuda"), || handle("cuCtxGetCurrent", [0, 0]));
        let studio = Studio::new(gpu);
        let (writer, reader) = (studio.writer("vmm"), studio.reader());
        write_pattern(&writer, 1);
        assert_eq!(current(), 0);

        let own = handle("cuCtxCreate_v2", [0, 0]);
        check_pattern(&reader.try_get(1).unwrap());
        let guard = gpu.enter().unwrap();
        assert_eq!(current(), gpu.context().unwrap());
        drop(guard);

        let mut loan = writer.open(2).unwrap();
        // SAFETY: the stream lives until its context is destroyed, after the flush.
        unsafe {
            let stream = gpu.borrow_stream(handle("cuStreamCreate", [1, 0])).unwrap();
            stream
                .copy(loan.region().unwrap(), reader.payload_region(1).unwrap())
                .unwrap();
            loan.commit_on(&stream).unwrap();
        }
        writer.flush(DEADLINE).unwrap();
        grainline_test_support::pattern::check(&reader.try_get(2).unwrap().to_vec().unwrap(), 0, 1)
            .unwrap();
        drop((writer, reader));
        assert_eq!(current(), own);
        driver("cuCtxDestroy_v2", [own]);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_device_flow_that_names_no_backend_is_cuda_linear() {
        let _turn = crate::support::gpu_turn();
        let studio = Studio::new(device("cuda"));
        let options = WriterOptions::from_json(r#"{"payload": {"location": "device"}}"#).unwrap();
        let writer = studio.domain.grain_writer(&studio.video, &options).unwrap();
        assert_eq!(writer.device_ring().unwrap().backend(), "cuda-linear");
    }

    /// In a child, because a kernel with a bad address ends all use of CUDA in its process.
    #[test]
    #[ignore = "needs a GPU"]
    fn a_failed_kernel_cancels_the_commit_that_follows_it() {
        let _turn = crate::support::gpu_turn();
        if role("faulty").is_none() {
            run(&mut role_command("faulty", "")).success();
            return;
        }
        let gpu = device("cuda");
        let (studio, stream) = (Studio::new(gpu), gpu.stream().unwrap());
        let (writer, reader) = (studio.writer("vmm"), studio.reader());
        writer.open(1).unwrap().commit_on(&stream).unwrap();
        writer.flush(DEADLINE).unwrap();

        let mut loan = writer.open(2).unwrap();
        let output = loan.region().unwrap().slice(0, 16);
        // SAFETY: the null input makes the kernel stop with an error before it writes.
        let fold = |input| unsafe { stream.fold(Element::U8, Operator::Max, output, &[input]) };
        fold(output).unwrap();
        let gate = crate::support::Gate::close(&stream);
        fold(Region::device(gpu, 0, 16)).unwrap();
        loan.commit_on(&stream).unwrap();
        drop(gate);
        assert!(matches!(writer.flush(DEADLINE), Err(Error::Payload { .. })));
        assert_eq!(reader.head(), Some(1));
    }
}
