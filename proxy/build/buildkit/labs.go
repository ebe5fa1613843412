package buildkit

import (
	"strings"
	_ "unsafe" // for go:linkname

	"github.com/distribution/reference"
)

// BuildKit turns the instructions of the labs channel on with build tags, which would hold for every
// Dockerfile and for the classic builder too. These are the variables that the tags set.

//go:linkname unsetEnabled github.com/moby/buildkit/frontend/dockerfile/instructions.unsetEnabled
var unsetEnabled bool

//go:linkname resetEnabled github.com/moby/buildkit/frontend/dockerfile/instructions.resetEnabled
var resetEnabled bool

// enableLabs gives the frontend the syntax of the image that it stands in for, such as
// docker/dockerfile:1-labs. It is for the child process, which reads one Dockerfile at a time.
func enableLabs(image string) {
	named, _ := reference.ParseNormalizedNamed(image) // without a name the syntax is the stable one
	tagged, ok := named.(reference.Tagged)
	labs := ok && strings.HasSuffix("-"+tagged.Tag(), "-labs")
	unsetEnabled = labs
	resetEnabled = labs
}
