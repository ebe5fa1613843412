package buildkit

import (
	"encoding/json"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"

	"dockgate/engine"
	"dockgate/proxy/build"
)

// checkImageMetadata applies the limits on stored metadata to what a result, or the attributes of
// an exporter, say about the image: its configuration for each platform, and its annotations.
func checkImageMetadata[Text string | []byte](metadata map[string]Text) error {
	annotations := map[string]string{}
	for key, value := range metadata {
		switch {
		case strings.HasPrefix(key, "annotation"):
			annotations[key] = string(value)
		case strings.HasPrefix(key, exptypes.ExporterImageConfigKey):
			if err := checkImageConfig([]byte(value)); err != nil {
				return err
			}
		}
	}
	return engine.CheckLabels(annotations)
}

func checkImageConfig(data []byte) error {
	if len(data) > build.MaxImageConfig {
		return build.Invalid("the image's configuration and history take %d KiB, more than the limit of %d KiB: keep large data in a file",
			len(data)>>10, build.MaxImageConfig>>10)
	}
	if len(data) == 0 {
		return nil
	}
	// The exporter passes on keys that differ only in case, and the daemon merges them as this does.
	var image struct{ Config container.Config }
	if err := json.Unmarshal(data, &image); err != nil {
		return build.Invalid("failed to parse the image's configuration: %v", err)
	}
	return engine.CheckMetadata(image.Config)
}
