opwatch:
  example: {enabled: false}
  sidecar:
    labels: {model: resnet50}
