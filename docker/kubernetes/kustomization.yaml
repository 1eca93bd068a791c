# Workers and notifiers. docs/deploying.md has the steps, and makes the secret that they need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [workers.yaml, notifiers.yaml]

images:
  - {name: streamdbn, newName: registry.example.com/streamdbn, newTag: "1"} # where you pushed the image

# The name gains a hash, so a change in these files rolls the pods.
configMapGenerator:
  - name: streamdbn
    files: [config.yaml] # and your model file
