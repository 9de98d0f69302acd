apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: grainline
labels:
  - pairs: {app.kubernetes.io/name: grainline}
    includeTemplates: true
images:
  # Set newName to where you pushed the image.
  - {name: grainline, newName: grainline, newTag: 0.1.0}
resources:
  - kube-common.yaml
  - kube-shared-domain.yaml
  - kube-fabrics-tcp-two-domain.yaml
  - kube-fabrics-cuda-two-domain.yaml
  - kube-node.yaml
  - kube-collective-job.yaml
