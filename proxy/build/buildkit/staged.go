package buildkit

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"

	"dockgate/engine"
	"dockgate/proxy/build"
)

// stagedImage is a namespace's image on its way into the containerd store. An exporter pushes and
// attests under the names that it stores. So it only stores the image, under a temporary tag. The
// gateway puts the plain names into the attestations, gives the result its stored names, and pushes it.
type stagedImage struct {
	temporary string
	// names are the plain ones, and tags the stored ones.
	names []reference.Named
	tags  []string
	push  bool
}

// temporaryTag is a tag that no other job has. [Tunnel.Text] shows it as the one that it is made from.
func (t *Tunnel) temporaryTag(stored string) string {
	const longestTag = 128
	suffix := t.mark() + "-" + rand.Text()[:uniqueLength]
	tag := stored[strings.LastIndexByte(stored, ':')+1:]
	excess := max(len(tag)+len(suffix)-longestTag, 0)
	return stored[:len(stored)-excess] + suffix
}

// finishStaged is called once the job has succeeded. It corrects what the job's response says of the image.
func (b *job) finishStaged(ctx context.Context, result build.Result, staged stagedImage, response map[string]string) error {
	steady := context.WithoutCancel(ctx)
	exported, err := b.Inspect(steady, staged.temporary, nil)
	if err != nil {
		return err
	}
	if exported == nil {
		return engine.Errorf(http.StatusConflict, "%s was removed while it was built; build it again", staged.names[0])
	}
	id := exported.ID
	renamed, err := b.renameSubjects(steady, id, staged.names)
	if err != nil {
		return err
	}
	if renamed != nil {
		id = renamed.Digest.String()
		descriptor, _ := json.Marshal(renamed) // strings and numbers always encode
		response[imageID] = id
		response[exptypes.ExporterImageDescriptorKey] = base64.StdEncoding.EncodeToString(descriptor)
	}
	err = result.Adopt(steady, id)
	var names []string
	for i := 0; i < len(staged.tags) && err == nil; i++ {
		names = append(names, staged.names[i].String())
		err = b.Images.Tag(steady, id, staged.tags[i])
	}
	response[exptypes.ExporterImageNameKey] = strings.Join(names, ",")
	for i := 0; i < len(staged.names) && staged.push && err == nil; i++ {
		err = b.push(ctx, staged.names[i])
	}
	return err
}

// unstage removes the temporary tags, whether or not the job succeeded.
func (b *job) unstage(ctx context.Context) (err error) {
	for _, staged := range b.exports.staged {
		failure := b.Daemon.Call(ctx, http.MethodDelete, "/images/"+staged.temporary, url.Values{"noprune": {"1"}}, nil, nil)
		if !engine.IsNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
