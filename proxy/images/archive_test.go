package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// entry is a file, or a link if kind is set.
type entry struct {
	name, text string
	kind       byte
}

func pack(t testing.TB, entries ...entry) []byte {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Size: int64(len(e.text))}
		if e.kind != 0 {
			header, e.text = &tar.Header{Name: e.name, Typeflag: e.kind, Linkname: e.text}, ""
		}
		if err := out.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(out, e.text) // Close reports a short file
	}
	if err := out.Close(); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func unpack(archive io.Reader) (map[string]string, error) {
	files := map[string]string{}
	for in := tar.NewReader(archive); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return files, err
		}
		data, err := io.ReadAll(in)
		if files[header.Name] = string(data); err != nil {
			return files, err
		}
	}
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text) // into memory
	_ = w.Close()
	return out.String()
}

func configOf(layer string) string {
	return fmt.Sprintf(`{"rootfs":{"type":"layers","diff_ids":[%q]}}`, digest.FromString(layer))
}

func descriptor(mediaType, text string) string {
	return fmt.Sprintf(`{"mediaType":%q,"digest":%q,"size":%d}`, mediaType, digest.FromString(text), len(text))
}

func manifestOf(config, layer string) string {
	return `{"config":` + descriptor(ocispec.MediaTypeImageConfig, config) + `,"layers":[` + descriptor(ocispec.MediaTypeImageLayer, layer) + `]}`
}

func indexOf(mediaType string, texts ...string) string {
	var parts []string
	for _, text := range texts {
		parts = append(parts, descriptor(mediaType, text))
	}
	return `{"manifests":[` + strings.Join(parts, ",") + `]}`
}

func named(index, name string) entry {
	return entry{name: indexFile, text: strings.Replace(index, `"size"`, `"annotations":{"`+nameAnnotation+`":"`+name+`"},"size"`, 1)}
}

func blobs(texts ...string) (entries []entry) {
	for _, text := range texts {
		entries = append(entries, entry{name: "blobs/sha256/" + digest.FromString(text).Encoded(), text: text})
	}
	return entries
}

var (
	layerEntry, configEntry = entry{name: "l", text: "layer"}, entry{name: "c", text: configOf("layer")}
	manifestEntry           = entry{name: manifestFile, text: `[{"Config":"c","Layers":["l"],"RepoTags":["app:1"],"Parent":"sha256:ab"}]`}

	whole, partial = manifestOf(configOf("layer"), zipped("layer")), manifestOf(configOf("secret"), "secret")
	platformIndex  = indexOf(ocispec.MediaTypeImageManifest, whole, partial, "absent")
	layout         = append(blobs(zipped("layer"), configOf("layer"), whole, partial, platformIndex), named(indexOf(ocispec.MediaTypeImageIndex, platformIndex), "app:1"))
)

// repacked returns what the daemon would get, also of an archive that is refused.
func repacked(archive []byte) (files map[string]string, c *contents, err error) {
	var out bytes.Buffer
	err = repack(context.Background(), &out, bytes.NewReader(archive), alice, func(ready *contents) error { c = ready; return nil })
	files, _ = unpack(&out) // a refused archive breaks off
	return files, c, err
}

func TestLoadTakesWhatToolsWrite(t *testing.T) {
	for name, archive := range map[string][]byte{
		"plain":              pack(t, layerEntry, configEntry, manifestEntry),
		"compressed":         []byte(zipped(string(pack(t, manifestEntry, configEntry, layerEntry)))),
		"a compressed layer": pack(t, entry{name: "./l", text: zipped("layer")}, configEntry, manifestEntry),
		"a linked layer":     pack(t, entry{"l", "other/l", tar.TypeSymlink}, entry{name: "other/l", text: "layer"}, configEntry, manifestEntry),
		"a repeated layer":   pack(t, layerEntry, layerEntry, configEntry, manifestEntry, entry{name: repositoriesFile, text: `{"app":{}}`}),
		"a faulty index":     pack(t, layerEntry, configEntry, manifestEntry, named(indexOf(ocispec.MediaTypeImageManifest, "absent"), "other:1")),
		"an OCI layout":      pack(t, layout...),
	} {
		files, c, err := repacked(archive)
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		want := alice.Prefix() + "docker.io/library/app:1"
		if all := fmt.Sprint(files); !slices.Equal(c.tags, []string{want}) || strings.Count(all, "app:1") != 1 || !strings.Contains(all, want) || strings.Contains(all, "Parent") {
			t.Errorf("%s: the daemon gets %q", name, files)
		}
	}
}

func TestLoadWithholdsPlatformsThatAreNotWhole(t *testing.T) {
	files, c, err := repacked(pack(t, layout...))
	if err != nil || !slices.Equal(c.absent, []string{digest.FromString(partial).String(), digest.FromString("absent").String()}) {
		t.Fatal(c, err)
	}
	if all := fmt.Sprint(files); strings.Contains(all, partial) || !strings.Contains(all, whole) {
		t.Errorf("the daemon gets %q", files)
	}
}

func TestLoadRefusesBeforeTheDaemonLearnsAName(t *testing.T) {
	good := []entry{layerEntry, configEntry, manifestEntry}
	lying := manifestOf(configOf("secret"), "layer")
	deep := append(blobs("layer", configOf("layer"), manifestOf(configOf("layer"), "layer")), entry{})
	for text, depth := manifestOf(configOf("layer"), "layer"), 0; depth < maxNesting+2; depth++ {
		text = indexOf(ocispec.MediaTypeImageIndex, text)
		deep = append(deep[:len(deep)-1], blobs(text)[0], entry{name: indexFile, text: text})
	}
	for _, c := range []struct {
		want    string
		entries []entry
	}{
		{"could replace", append(good, entry{name: "x/../manifest.json", text: "[]"})},
		{"could replace", append(good, entry{indexFile, "l", tar.TypeSymlink})},
		{"could replace", append(good, entry{name: "manifest.json/x"})},
		{"leads out", append(good, entry{name: "/manifest.json"})},
		{"leads out", append(good, entry{name: "../manifest.json"})},
		{"not a file", append(good, entry{name: "pipe", kind: tar.TypeFifo})},
		{"two different", append(good, entry{name: "l", text: "swapped"})},
		{"longer than the limit", append(good, entry{name: strings.Repeat("x", maxPath+1)})},
		{"larger than the limit", []entry{{name: manifestFile, text: strings.Repeat(" ", maxDocument+1)}}},
		{"limit of 1024 images", []entry{{name: manifestFile, text: "[" + strings.Repeat("{},", maxNames) + "{}]"}}},
		{"has no manifest.json", []entry{layerEntry, {name: repositoriesFile, text: "{}"}}},
		{"lacks the layer", []entry{{"l", "/var/lib/docker/l", tar.TypeSymlink}, configEntry, manifestEntry}},
		{"lacks the configuration", []entry{layerEntry, manifestEntry}},
		{"does not have the hash", []entry{{name: "l"}, configEntry, manifestEntry}},
		{"window larger", []entry{{name: "l", text: "\x28\xb5\x2f\xfd\x00\x98\x29\x00\x00layer"}, configEntry, manifestEntry}},
		{"names 1 layers", []entry{configEntry, {name: manifestFile, text: `[{"Config":"c"}]`}}},
		{"does not have the hash", append(blobs("layer", configOf("secret"), lying), named(indexOf(ocispec.MediaTypeImageManifest, lying), "app:1"))},
		{"lacks all or part", append(blobs(partial), named(indexOf(ocispec.MediaTypeImageManifest, partial), "app:1"))},
		{"is not a manifest", append(blobs(whole), named(indexOf("application/vnd.docker.distribution.manifest.v1+prettyjws", whole), "app:1"))},
		{"nest deeper", deep},
		{"reserved", append(slices.Clone(layout[:5]), named(indexOf(ocispec.MediaTypeImageIndex, platformIndex), "dockgate.invalid/bob/id:1"))},
	} {
		files, _, err := repacked(pack(t, c.entries...))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		for _, name := range reservedFiles {
			if _, sent := files[name]; sent {
				t.Errorf("%s: the daemon got %s", c.want, name)
			}
		}
	}
}

// checkRepacked reads the daemon's archive as a daemon does.
func checkRepacked(t *testing.T, archive []byte) {
	files, _, err := repacked(archive)
	var manifest []struct {
		Config           string
		RepoTags, Layers []string
	}
	var index ocispec.Index
	_ = json.Unmarshal([]byte(files[manifestFile]), &manifest) // either may be absent
	_ = json.Unmarshal([]byte(files[indexFile]), &index)
	if err != nil && len(manifest)+len(index.Manifests) > 0 {
		t.Fatalf("refused with %v, yet the daemon got %q", err, files)
	}
	var names []string
	for _, image := range manifest {
		names = append(names, image.RepoTags...)
		var config ocispec.Image
		_ = json.Unmarshal([]byte(files[image.Config]), &config) // only the layers matter
		for i, wanted := range config.RootFS.DiffIDs {
			layer := files[image.Layers[i]]
			if diff, _ := digestDecompressed(t.Context(), strings.NewReader(layer)); digest.FromString(layer) != wanted && diff != wanted {
				t.Fatalf("the layer %q passed as %s", layer, wanted)
			}
		}
	}
	for _, m := range index.Manifests {
		if name, set := m.Annotations[nameAnnotation]; set || m.Annotations[ocispec.AnnotationRefName] != "" {
			names = append(names, name)
		}
	}
	if slices.ContainsFunc(names, func(name string) bool { return Owner(name) != alice }) {
		t.Fatalf("the daemon got the names %q", names)
	}
}

func FuzzLoadArchive(f *testing.F) {
	f.Add(pack(f, layerEntry, configEntry, manifestEntry))
	f.Add(pack(f, layout...))
	f.Fuzz(checkRepacked)
}

func FuzzLoadDocuments(f *testing.F) {
	f.Add(manifestEntry.text, layout[5].text, configEntry.text)
	f.Fuzz(func(t *testing.T, manifest, index, config string) {
		checkRepacked(t, pack(t, append(slices.Clone(layout[:5]), layerEntry, entry{name: "c", text: config}, entry{name: manifestFile, text: manifest}, entry{name: indexFile, text: index})...))
	})
}

func saved(archive []byte) (map[string]string, error) {
	reply := &http.Response{Body: io.NopCloser(bytes.NewReader(archive))}
	mapSaved(context.Background(), reply, []Match{{Name: "app:1", Address: alice.Prefix() + "docker.io/library/app:1"}})
	return unpack(reply.Body)
}

func TestSaveWritesOnlyTheNamesThatWereAskedFor(t *testing.T) {
	own, others := alice.Prefix()+"docker.io/library/app", "dockgate.invalid/bob/docker.io/library/app"
	archive := pack(t, layerEntry,
		entry{name: manifestFile, text: `[{"Config":"c","RepoTags":["` + others + `:1","` + own + `:1"]}]`},
		entry{name: repositoriesFile, text: `{"` + own + `":{"1":"ab"},"` + others + `":{"1":"ab"}}`},
		entry{name: indexFile, text: `{"manifests":[{"annotations":{"` + nameAnnotation + `":"` + own + `:1","containerd.io/distribution.source.x":"bob/app"}},{"annotations":{"` + nameAnnotation + `":"` + others + `:1"}}]}`})
	files, err := saved(archive)
	for name, want := range map[string]string{
		"l":              "layer",
		manifestFile:     `[{"Config":"c","RepoTags":["app:1"]}]`,
		repositoriesFile: `{"app":{"1":"ab"}}`,
		indexFile:        `{"manifests":[{"annotations":{"io.containerd.image.name":"docker.io/library/app:1","org.opencontainers.image.ref.name":"1"}},{"annotations":{}}]}`,
	} {
		if files[name] != want || err != nil {
			t.Errorf("%s is %s, %v", name, files[name], err)
		}
	}
	if _, err := saved(archive[:blockSize+2]); err == nil {
		t.Error("an archive that broke off passed as whole")
	}
}

func FuzzSaveKeepsOtherFiles(f *testing.F) {
	f.Add("layer", manifestEntry.text, layout[5].text)
	f.Fuzz(func(t *testing.T, layer, manifest, index string) {
		files, err := saved(pack(t, entry{name: manifestFile, text: manifest}, entry{name: "l", text: layer}, entry{name: indexFile, text: index}, configEntry))
		if err == nil && (files["l"] != layer || files["c"] != configEntry.text) {
			t.Fatalf("got %q", files)
		}
	})
}

func TestAPanicWhileAnArchiveIsReadEndsOnlyThatLoad(t *testing.T) {
	type broken struct{ io.Reader } // whose Read panics
	if err := repack(t.Context(), io.Discard, broken{}, alice, nil); err == nil {
		t.Error("the archive passed")
	}
	if _, err := digestDecompressed(t.Context(), broken{}); err == nil {
		t.Error("the layer passed")
	}
}
