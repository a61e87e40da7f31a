# Set the image and the destination, and run: kubectl apply -f collector.yaml
# The image needs: pip install 'goodstream[kubernetes]'
apiVersion: v1
kind: Namespace
metadata:
  name: goodstream
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: collector
  namespace: goodstream
---
# With --namespace, a Role and a RoleBinding there are enough.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: goodstream-collector
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: goodstream-collector
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: goodstream-collector
subjects:
  - kind: ServiceAccount
    name: collector
    namespace: goodstream
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: collector
  namespace: goodstream
spec:
  # A second one, as during an update, doubles nothing.
  replicas: 1
  selector:
    matchLabels:
      app: goodstream-collector
  template:
    metadata:
      labels:
        app: goodstream-collector
    spec:
      serviceAccountName: collector
      containers:
        - name: collector
          image: your-registry/goodstream
          command: [goodstream, collect, kubernetes]
          env:
            # The account needs pubsub.publisher on the topic.
            - name: GOODSTREAM_DESTINATION
              value: projects/my-project/topics/goodstream
          resources:
            requests:
              cpu: 50m
              memory: 256Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
