// Package configs embeds the policy that ships inside dockgate.
package configs

import "embed"

// Roles holds the built-in roles and bindings, in the folder "roles".
//
//go:embed roles/*.yaml
var Roles embed.FS

// FirstPolicy is the one file of a new policy folder.
//
//go:embed first-policy/registries.yaml
var FirstPolicy []byte
