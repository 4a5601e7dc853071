self-hosted-runner:
  labels: [ovpnlab-controller]
