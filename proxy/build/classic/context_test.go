package classic

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/moby/go-archive/compression"

	"dockgate/engine"
)

// pack takes entries as "NAME=TEXT", "NAME->SYMLINK" or "NAME=>HARDLINK".
func pack(t testing.TB, entries ...string) []byte {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, text := range entries {
		name, content, _ := strings.Cut(text, "=")
		header := &tar.Header{Name: name, Size: int64(len(content))}
		for arrow, kind := range map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink} {
			if name, target, found := strings.Cut(text, arrow); found {
				header, content = &tar.Header{Name: name, Typeflag: kind, Linkname: target}, ""
			}
		}
		err := out.WriteHeader(header)
		if _, failed := io.WriteString(out, content); errors.Join(err, failed) != nil {
			t.Fatal(err, failed)
		}
	}
	if err := out.Close(); err != nil {
		t.Fatal(err)
	}
	return archive.Bytes()
}

func zipped(t testing.TB, data []byte) []byte {
	var packed bytes.Buffer
	out := gzip.NewWriter(&packed)
	if _, err := out.Write(data); errors.Join(err, out.Close()) != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

// forDaemon returns the Dockerfile that was found, and the entries that the daemon would unpack.
func forDaemon(t *testing.T, archive []byte) (found string, entries []string, err error) {
	upload, err := spoolContext(t.Context(), bytes.NewReader(archive), 1<<20)
	if err != nil {
		return "", nil, err
	}
	defer upload.Close()
	source, err := upload.dockerfile("")
	if err != nil {
		return "", nil, err
	}
	open, size, err := upload.with(source, []byte("checked"))
	if err != nil {
		return "", nil, err
	}
	sent, err := io.ReadAll(open())
	if err != nil || int64(len(sent)) != size || compression.Detect(sent) != compression.None {
		t.Fatalf("sent %d of %d bytes, taken for %v: %v", len(sent), size, compression.Detect(sent), err)
	}
	for in := tar.NewReader(bytes.NewReader(sent)); ; {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			return string(source.text), entries, nil
		}
		text, failed := io.ReadAll(in)
		if errors.Join(err, failed) != nil {
			t.Fatalf("what is sent is no archive: %v %v", err, failed)
		}
		entries = append(entries, header.Name+"="+string(text))
	}
}

var contexts = []struct {
	entries     []string
	found, kept string
}{
	{[]string{"Dockerfile=a", "b=c"}, "a", "Dockerfile=a b=c"},
	{[]string{"dockerfile=a"}, "a", "dockerfile=a"},
	{[]string{"Dockerfile=a", "./x/../Dockerfile=b"}, "b", "Dockerfile=a ./x/../Dockerfile=b"},
	{[]string{"d/f=a", "Dockerfile=>d/f"}, "a", "d/f=a Dockerfile="},
	{[]string{"Dockerfile->../l/f", "l->d", "d/f=a"}, "a", "Dockerfile= l= d/f=a"},
	{
		[]string{"BZh=x", "Dockerfile=a", strings.Repeat("n", 101) + "=b", ".dockerignore=Docker*"},
		"a", "BZh=x " + strings.Repeat("n", 101) + "=b .dockerignore=Docker*",
	},
}

func TestTheDockerfileIsFoundAsTheDaemonWould(t *testing.T) {
	for _, c := range contexts {
		found, entries, err := forDaemon(t, zipped(t, pack(t, c.entries...)))
		if err != nil || found != c.found || strings.Join(entries[1:len(entries)-2], " ") != c.kept {
			t.Errorf("%q: found %q, sent %q, %v", c.entries, found, entries, err)
		}
	}
}

func TestAContextPastTheLimitLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	_, _, err := forDaemon(t, zipped(t, pack(t, "Dockerfile=a", "large="+strings.Repeat("0", 1<<20))))
	if left, _ := os.ReadDir(dir); err == nil || engine.AsError(err).Status != http.StatusRequestEntityTooLarge || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}

// FuzzContext checks that, whatever the upload, it is refused as the client's mistake or the
// daemon gets a plain archive that ends with the checked Dockerfile.
func FuzzContext(f *testing.F) {
	for _, c := range contexts {
		f.Add(pack(f, c.entries...))
	}
	f.Add(zipped(f, pack(f, "BZh=x", "Dockerfile=a")))
	f.Fuzz(func(t *testing.T, archive []byte) {
		_, entries, err := forDaemon(t, archive)
		if err != nil && engine.AsError(err).Status >= http.StatusInternalServerError ||
			err == nil && entries[len(entries)-1] != checkedName+"=checked" {
			t.Fatalf("sent %q: %v", entries, err)
		}
	})
}
