package engine

import (
	"reflect"

	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/go-connections/nat"
)

// What a request stores comes back in everyone's lists and events, which the daemon builds whole in memory.
const (
	// MaxMetadata is how many bytes of JSON one request or image may store: labels, command,
	// mounts, options, comments and the like. It is twice what Kubernetes allows for annotations.
	MaxMetadata = 512 << 10

	// mountOverhead is about what the daemon adds to each mount in a list: a volume's name, path and driver.
	mountOverhead = 256
	// maxPortText is more than any port or address. A range is sent port by port, so these are not counted.
	maxPortText = 64
)

// CheckLabels refuses labels that pass [MaxMetadata] on their own, with status 400.
func CheckLabels(labels map[string]string) error { return CheckMetadata(labels) }

// CheckMetadata refuses, with status 400, values that together pass [MaxMetadata]. A value is of
// an API type, such as an image's configuration, or is a string, list or map. The environment of
// a container or image is not counted, as no list shows it.
func CheckMetadata(values ...any) error {
	size := storedSize(reflect.ValueOf(values), 0)
	if size > MaxMetadata {
		return badRequest("the labels, command, mounts and other metadata take %d KiB, more than the limit of %d KiB for one object: "+
			"keep large data in a file or a volume", (size+1023)>>10, MaxMetadata>>10)
	}
	return nil
}

// storedSize is about the size of the strings in v, as JSON. Those up to free bytes are not counted.
func storedSize(v reflect.Value, free int) (size int) {
	switch v.Kind() {
	case reflect.String:
		if v.Len() > free {
			return encodedSize(v.String())
		}
	case reflect.Pointer, reflect.Interface:
		return storedSize(v.Elem(), free)
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return 0 // the data of a config, which the daemon limits
		}
		for i := range v.Len() {
			size += storedSize(v.Index(i), free) + len(",")
		}
	case reflect.Map:
		if v.Type().Key() == reflect.TypeFor[nat.Port]() {
			free = maxPortText
		}
		for key, value := range v.Seq2() {
			size += storedSize(key, free) + storedSize(value, free)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			size += storedFieldSize(v.Type(), field.Name, value, free)
		}
	}
	return size
}

func storedFieldSize(parent reflect.Type, name string, value reflect.Value, free int) int {
	switch {
	case name == "Env" && parent != body[swarm.ContainerSpec](): // a list of services does show it
		return 0
	case (name == "Volumes" || name == "Binds" || name == "Mounts") && (value.Kind() == reflect.Map || value.Kind() == reflect.Slice):
		return storedSize(value, free) + value.Len()*mountOverhead
	}
	return storedSize(value, free)
}

// encodedSize is at least the size of text as a JSON string with a separator, by Go's encoder.
func encodedSize(text string) int {
	size := len(`"",`) + len(text)
	for _, r := range text {
		switch {
		case r == '"' || r == '\\' || r == '\n' || r == '\t':
			size++
		case r < ' ' || r == '<' || r == '>' || r == '&' || r == '\u2028' || r == '\u2029' || r == '\ufffd':
			size += len(`\u0000`) - 1
		}
	}
	return size
}

// smallMetadata is the size of a request that cannot reach MaxMetadata, even as nothing but mounts.
const smallMetadata = MaxMetadata / mountOverhead * len(`{}`)

// checkMetadata applies [MaxMetadata] to the body and query of a request that may store them.
func (r *Request) checkMetadata(sentQuery string) error {
	if r.Route.Reads() || len(r.data)+len(sentQuery) <= smallMetadata {
		return nil
	}
	return CheckMetadata(r.Body, r.Query)
}
