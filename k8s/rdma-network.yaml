# Gives the pods of the CUDA example an address on the RDMA network, without which libfabric finds no verbs interface.
#
# It needs Multus and Whereabouts, so the kustomization leaves it out. Set `master` to the nodes' RoCE interface and
# `range` to free addresses on its network. On InfiniBand, use the type `ipoib` and no `mode`.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: rdma
  namespace: grainline
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "type": "macvlan",
      "master": "ens1f0",
      "mode": "bridge",
      "ipam": {"type": "whereabouts", "range": "192.168.100.0/24"}
    }
