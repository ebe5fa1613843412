package main

// The container image has no CA certificates. Mozilla's are built in for such a system, so that a
// webhook, plugin or collector with a public certificate can be reached. A system's own replace them.
import _ "golang.org/x/crypto/x509roots/fallback"
