"""The kinds of resource.k8s.io. Their beta versions nest some fields differently, and are read too."""
