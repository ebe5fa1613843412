package classic

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"

	"dockgate/authz/host"
	"dockgate/internal/budget"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// base is an image as a Dockerfile asks for it.
type base struct{ name, platform string }

// requesterAuthority is the [authority] of a real build.
type requesterAuthority struct {
	*Build
	ctx context.Context
}

func (a *requesterAuthority) require(need host.Need) error { return a.Require(a.ctx, need) }

func (a *requesterAuthority) mayFetch() bool { return a.May(a.ctx, host.RemoteFetch.For("")) }

func (a *requesterAuthority) image(command string, wanted base) (*build.Image, error) {
	if known := a.bases[wanted]; known != nil {
		return known, nil
	}
	asked := build.Base{Command: command, Name: wanted.name, Pull: a.Bool("pull")}
	if wanted.platform != "" {
		platform, err := platforms.Parse(wanted.platform)
		if err != nil {
			return nil, build.Invalid("failed to parse platform %s", build.Quote(wanted.platform))
		}
		asked.Platform = &platform
	}
	image, err := a.FindBase(a.ctx, asked)
	switch {
	case err != nil:
	case image == nil:
		image, err = a.pull(asked)
	case asked.Platform == nil && image.Pulled && !fullID.MatchString(asked.Name):
		image, err = a.preferNative(asked, image)
	}
	if err != nil {
		return nil, err
	}
	// The containerd store would run the steps on its own platform's part, whichever the build names.
	if image.Part != nil {
		image.ID = image.Part.Digest.String()
		if err := a.AddImage(a.ctx, *image.Part, nil); err != nil {
			return nil, err
		}
	}
	a.bases[wanted] = image
	_, err = budget.Reserve(a.ctx, budget.Memory, int64(configSize(&image.Config)), "the images of a Dockerfile") // until the request ends
	return image, err
}

// pull is done ahead of the build, as an image's ONBUILD instructions need checking too.
func (a *requesterAuthority) pull(asked build.Base) (*build.Image, error) {
	named, err := a.Parse(asked.Name)
	if err != nil {
		return nil, err
	}
	transfer := images.Transfer{Header: http.Header{"X-Registry-Auth": {credentials(a.Header, named)}}}
	if !a.quiet {
		transfer.Progress = a.out.WriteSoon
	}
	return a.PullBase(a.ctx, asked, transfer)
}

// preferNative serves a build that names no platform, when an earlier one may have left the name on
// an image for another. If the registry gives none, the build takes the local image's platform, as in the daemon.
func (a *requesterAuthority) preferNative(asked build.Base, local *build.Image) (*build.Image, error) {
	var daemon struct{ Arch string }
	if err := a.Daemon.Get(a.ctx, "/version", nil, &daemon); err != nil {
		return nil, err
	}
	if platforms.Normalize(local.Platform).Architecture == daemon.Arch {
		return local, nil
	}
	asked.Pull = true
	var native *build.Image
	if _, refusal := a.FindBase(a.ctx, asked); refusal == nil {
		native, _ = a.pull(asked)
	}
	return cmp.Or(native, local), nil
}

// sameOnHost reports whether the daemon, given the name as it is, would find the requester's image.
func (a *requesterAuthority) sameOnHost(name string, image *build.Image) (bool, error) {
	if err := a.Images.Use(a.ctx, name); err != nil {
		return false, err
	}
	hosts, err := a.Inspect(a.ctx, name, nil)
	return hosts != nil && hosts.ID == image.ID, err
}

// credentials picks, from the logins that a build comes with, the one for an image's registry.
func credentials(header http.Header, image reference.Named) string {
	var logins map[string]json.RawMessage
	// As in the daemon, a header that cannot be read holds none.
	decoded := base64.NewDecoder(base64.URLEncoding, strings.NewReader(header.Get("X-Registry-Config")))
	_ = json.NewDecoder(decoded).Decode(&logins)
	login := []byte("{}")
	for address, candidate := range logins {
		host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://"), "/")
		if host == reference.Domain(image) || host == "index.docker.io" && reference.Domain(image) == "docker.io" {
			login = candidate
		}
	}
	return base64.URLEncoding.EncodeToString(login)
}
