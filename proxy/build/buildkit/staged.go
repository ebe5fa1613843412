package buildkit

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/moby/buildkit/exporter/containerimage/exptypes"

	"dockgate/engine"
	"dockgate/proxy/build"
	"dockgate/proxy/images"
)

// stagedImage is a namespace's image that the exporter only stores, under a temporary tag. That is
// for an image without a name, and for any on the containerd store, where an exporter pushes and
// attests under the names that it stores. The gateway puts the plain names into the attestations,
// gives the result its stored names, and pushes it.
type stagedImage struct {
	imageExport
	images    images.View
	temporary string
}

// temporaryTag returns a tag that no other job has. [Tunnel.Text] shows it as stored.
func temporaryTag(stored, mark string) string {
	const longestTag = 128
	suffix := mark + "-" + rand.Text()[:uniqueLength]
	tag := stored[strings.LastIndexByte(stored, ':')+1:]
	excess := max(len(tag)+len(suffix)-longestTag, 0)
	return stored[:len(stored)-excess] + suffix
}

// finishStaged is called once the job has succeeded. It corrects what the job's response says of the image.
func (j *job) finishStaged(ctx context.Context, result build.Result, staged stagedImage, response map[string]string) error {
	steady := context.WithoutCancel(ctx)
	id, err := j.finalImage(steady, staged, response)
	if err != nil {
		return err
	}
	if err := result.Adopt(steady, id); err != nil {
		return err
	}
	var names []string
	for i, tag := range staged.tags {
		if err := staged.images.Tag(steady, id, tag); err != nil {
			return err
		}
		names = append(names, staged.names[i].String())
	}
	delete(response, exptypes.ExporterImageNameKey)
	if len(names) > 0 {
		response[exptypes.ExporterImageNameKey] = strings.Join(names, ",")
	}
	if !staged.push {
		return nil
	}
	for _, named := range staged.names {
		push := func(t images.Transfer) error { return staged.images.Push(ctx, named.String(), t) }
		if err := j.transfer(ctx, "pushing "+named.String(), named, "pull,push", push); err != nil {
			return err
		}
	}
	return nil
}

// finalImage returns the ID of the staged image, or of its copy with plain names in the attestations.
func (j *job) finalImage(ctx context.Context, staged stagedImage, response map[string]string) (id string, err error) {
	exported, err := j.Inspect(ctx, staged.temporary, nil)
	if err != nil {
		return "", err
	}
	if exported == nil {
		return "", engine.Errorf(http.StatusConflict, "the image was removed while it was built; build it again")
	}
	containerd, err := j.containerdStore(ctx)
	if !containerd {
		return exported.ID, err
	}
	renamed, err := j.renameSubjects(ctx, exported.ID, staged.names)
	if renamed == nil || err != nil {
		return exported.ID, err
	}
	descriptor, _ := json.Marshal(renamed) // strings and numbers always encode
	response[exptypes.ExporterImageDescriptorKey] = base64.StdEncoding.EncodeToString(descriptor)
	response[imageID] = renamed.Digest.String()
	return renamed.Digest.String(), nil
}
