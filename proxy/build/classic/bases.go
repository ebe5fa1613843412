package classic

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// base is an image as a Dockerfile asks for it.
type base struct{ name, platform string }

// judge is the [authority] of a real build.
type judge struct {
	*Build
	ctx context.Context
}

func (j *judge) require(need host.Need) error { return j.Require(j.ctx, need) }

func (j *judge) mayFetch() bool { return j.May(j.ctx, host.RemoteFetch.For("")) }

func (j *judge) image(command string, wanted base) (image *build.Image, err error) {
	if image = j.bases[wanted]; image != nil {
		return image, nil
	}
	var platform *ocispec.Platform
	if wanted.platform != "" {
		parsed, err := platforms.Parse(wanted.platform)
		if err != nil {
			return nil, build.Invalid("failed to parse platform %s", build.Quote(wanted.platform))
		}
		platform = &parsed
	}
	if j.Namespace == "" { // a namespace does not see a tag that is on loan
		if err := j.Images.Use(j.ctx, wanted.name); err != nil {
			return nil, err
		}
	}
	isID := fullID.MatchString(wanted.name) || strings.HasPrefix(wanted.name, "sha256:")
	if isID || !j.Bool("pull") {
		image, err = j.Find(j.ctx, wanted.name, platform)
	}
	switch {
	case err != nil || isID:
	case image == nil:
		image, err = j.pull(command, wanted, platform)
	case platform == nil && image.Pulled:
		image, err = j.preferNative(command, wanted, image)
	}
	if err == nil && image == nil {
		err = engine.Errorf(http.StatusNotFound, "No such image: %s", wanted.name)
	}
	// The containerd store would run the steps on its own platform's part, whichever the build names.
	if err == nil && image.Part != nil {
		image.ID = image.Part.Digest.String()
		err = j.AddImage(j.ctx, *image.Part, nil)
	}
	j.bases[wanted] = image
	return image, err
}

// preferNative serves a build that names no platform, when an earlier one may have left the name on
// an image for another. If the registry gives none, the build takes the local image's platform, as in the daemon.
func (j *judge) preferNative(command string, wanted base, local *build.Image) (*build.Image, error) {
	var daemon struct{ Arch string }
	if err := j.Daemon.Get(j.ctx, "/version", nil, &daemon); err != nil {
		return nil, err
	}
	if platforms.Normalize(local.Platform).Architecture == daemon.Arch {
		return local, nil
	}
	if native, _ := j.pull(command, wanted, nil); native != nil {
		return native, nil
	}
	return local, nil
}

// sameOnHost reports whether the daemon, given the name as it is, would find the caller's image.
func (j *judge) sameOnHost(name string, image *build.Image) (bool, error) {
	if err := j.Images.Use(j.ctx, name); err != nil {
		return false, err
	}
	hosts, err := j.Inspect(j.ctx, name, nil)
	return hosts != nil && hosts.ID == image.ID, err
}

// pull is done ahead of the build, as an image's ONBUILD instructions need checking too.
func (j *judge) pull(command string, wanted base, platform *ocispec.Platform) (*build.Image, error) {
	named, err := j.Parse(wanted.name)
	if err != nil {
		return nil, err
	}
	if err := j.RequireRegistry(j.ctx, command, named.String()); err != nil {
		return nil, err
	}
	transfer := images.Transfer{User: j.User, Header: http.Header{"X-Registry-Auth": {credentials(j.Header, named)}}, Platform: wanted.platform}
	if !j.quiet {
		transfer.Progress = j.out.WriteSoon
	}
	pulled := named.String()
	if j.Namespace != "" {
		pulled, err = j.Images.Pull(j.ctx, pulled, transfer)
	} else {
		err = j.Images.PullForHost(j.ctx, pulled, transfer)
	}
	if err != nil {
		return nil, err
	}
	return j.Inspect(j.ctx, pulled, platform)
}

// credentials picks, from the logins that a build comes with, the one for an image's registry.
func credentials(header http.Header, image reference.Named) string {
	var logins map[string]json.RawMessage
	// As in the daemon, a header that cannot be read holds none.
	_ = json.NewDecoder(base64.NewDecoder(base64.URLEncoding, strings.NewReader(header.Get("X-Registry-Config")))).Decode(&logins)
	login := []byte("{}")
	for address, candidate := range logins {
		host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://"), "/")
		if host == reference.Domain(image) || host == "index.docker.io" && reference.Domain(image) == "docker.io" {
			login = candidate
		}
	}
	return base64.URLEncoding.EncodeToString(login)
}
