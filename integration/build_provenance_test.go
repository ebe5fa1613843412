package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"dockgate/integration/testbed"
)

// pushedStatements returns the attestations of an image in a registry.
func pushedStatements(t *testing.T, registry *testbed.Registry, repository, digest string) (statements string) {
	t.Helper()
	get := func(path string) []byte {
		request, err := http.NewRequestWithContext(t.Context(), "GET", "http://"+registry.Loopback+"/v2/"+repository+path, nil)
		testbed.Check(t, err)
		request.Header.Set("Accept", ocispec.MediaTypeImageIndex+","+ocispec.MediaTypeImageManifest)
		reply, err := http.DefaultClient.Do(request)
		testbed.Check(t, err)
		defer reply.Body.Close()
		data, err := io.ReadAll(reply.Body)
		testbed.Check(t, err)
		if reply.StatusCode != http.StatusOK {
			t.Fatalf("%s: %s", path, data)
		}
		return data
	}
	var index ocispec.Index
	testbed.Check(t, json.Unmarshal(get("/manifests/"+digest), &index))
	for _, part := range index.Manifests {
		var manifest ocispec.Manifest
		testbed.Check(t, json.Unmarshal(get("/manifests/"+part.Digest.String()), &manifest))
		for _, layer := range manifest.Layers {
			if strings.Contains(layer.MediaType, "in-toto") {
				statements += string(get("/blobs/" + layer.Digest.String()))
			}
		}
	}
	return statements
}

func TestCoreProvenanceHasPlainNamesAndAPushIsOneImage(t *testing.T) {
	t.Parallel()
	if testbed.EngineVersion() < "26" {
		t.Skip("it has no containerd store")
	}
	gate, registry := containerdBuildGateway(t), testbed.NewRegistry(t, nil)
	user, name := buildUser(t, gate), registry.Host+"/team/app:1"
	gate.Run(t, "grant", user.Name, "use", "repositories", registry.Host+"/team")
	withBuildKit.build(t, user, markedImage, "-t", "own:1").OK(t)
	dockerfile := "FROM " + registry.Seed(t, gate.Engine, testbed.Image, "pulled:2") + "\nCOPY --from=own:1 /mark /copied\nCOPY mark /"
	wantPlain := func(what, text string, names ...string) {
		t.Helper()
		if stored := regexp.MustCompile(`.{0,40}dockgate\.invalid.{0,80}`).FindString(text); stored != "" {
			t.Errorf("%s has a stored name: %s", what, stored)
		}
		for _, name := range append(names, "/pulled@2", "/own@1") {
			if !strings.Contains(text, name) {
				t.Errorf("%s does not name %s: %.3000q", what, name, text)
			}
		}
	}
	id := func() string { return user.Docker(t, "image", "inspect", "-f", "{{.Id}}", name) }

	file := filepath.Join(t.TempDir(), "file")
	flags := []string{"--push", "-t", name, "-t", name + "b", "--provenance=mode=max", "--iidfile", file}
	result := withBuildKit.build(t, user, dockerfile, flags...).Run(t)
	if result.Code != 0 || !strings.Contains(result.Output(), "naming to "+name+" ") || strings.Contains(result.Output(), "dockgate") {
		t.Fatalf("want a build with plain names: %v", result)
	}
	wantBuilt(t, "the ID that the client was told", readBuilt(t, file), id())
	wantPlain("the pushed provenance", pushedStatements(t, registry, "team/app", id()), "/team/app@1")
	wantBuilt(t, "the image", builtFile(t, user, name, "/copied"), user.Name)
	wantBuilt(t, "the tags", user.Docker(t, "image", "inspect", "-f", "{{.RepoTags}}", name), "["+name+" "+name+"b]")
	wantBuilt(t, "what is left over", listImages(t, gate.Engine.Raw(t), "-q", "dockgate.invalid/"+user.Name+"/*/team/app:1-*"), "")
	gate.Engine.Raw(t).Refused(t, "No such image", "image", "inspect", name)

	withBuildKit.build(t, user, dockerfile, "-t", name).OK(t)
	user.Docker(t, "push", name)
	wantPlain("the provenance of a later push", pushedStatements(t, registry, "team/app", id()), "/team/app@1")

	for _, kind := range []string{"oci", "tar"} {
		withBuildKit.build(t, user, dockerfile, "--provenance=mode=max", "--output", "type="+kind+",dest="+file).OK(t)
		archive, err := os.ReadFile(file)
		testbed.Check(t, err)
		wantPlain("the "+kind+" archive", string(archive))
	}
	dir := t.TempDir()
	withBuildKit.build(t, user, dockerfile, "--provenance=true", "--output", dir).OK(t)
	wantPlain("the local export", readBuilt(t, dir, "provenance.json"))
}

func TestBuildKitPushesSeveralPlatformsAndToAnInsecureRegistry(t *testing.T) {
	t.Parallel()
	gate, registry := containerdBuildGateway(t), testbed.NewRegistry(t, nil)
	user, name, file := buildUser(t, gate), registry.Host+"/team/app", filepath.Join(t.TempDir(), "id")
	gate.Run(t, "grant", user.Name, "use", "repositories", name)
	const dockerfile = "FROM scratch\nCOPY mark /"

	withBuildKit.build(t, user, dockerfile, "--platform=linux/amd64,linux/arm64", "--push", "-t", name+":1").OK(t)
	statements := pushedStatements(t, registry, "team/app", user.Docker(t, "image", "inspect", "-f", "{{.Id}}", name+":1"))
	if !containsEvery(statements, "app@1?platform=linux%2Famd64", "app@1?platform=linux%2Farm64") || strings.Contains(statements, "dockgate") {
		t.Errorf("want a plain subject for each platform: %s", statements)
	}

	withBuildKit.build(t, user, dockerfile, "--iidfile", file, "--output", "type=image,push=true,registry.insecure=true,name="+name).OK(t)
	statements = pushedStatements(t, registry, "team/app", readBuilt(t, file))
	if !strings.Contains(statements, "/team/app@") || strings.Contains(statements, "dockgate") {
		t.Errorf("want a plain subject: %s", statements)
	}
}
