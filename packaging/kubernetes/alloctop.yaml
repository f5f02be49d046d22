# Watches every process of every node. Put the static binary in an image, and name that image below.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: alloctop
  namespace: monitoring
spec:
  selector:
    matchLabels: {app: alloctop}
  template:
    metadata:
      labels: {app: alloctop}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      # GPU nodes are tainted to keep other pods off, and each cluster names its taints in its own way.
      tolerations:
        - operator: Exists
      containers:
        - name: alloctop
          image: YOUR_IMAGE
          # It starts afresh each day, since it remembers the processes that have exited.
          command: [alloctop, --all, --batch, --duration, 24h, --listen, "0.0.0.0:9797"]
          ports:
            - {name: metrics, containerPort: 9797}
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 2Gi}
---
# Whoever connects can read every process's command line, so only Prometheus may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alloctop
  namespace: monitoring
spec:
  podSelector:
    matchLabels: {app: alloctop}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: prometheus}
      ports:
        - {port: metrics}
