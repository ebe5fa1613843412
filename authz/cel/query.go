package cel

import (
	"reflect"

	"dockgate/engine"
)

// query is every parameter that the daemon reads, so that a misspelt one does not compile.
type query struct {
	All                    bool `json:"all"`
	CopyUIDGID             bool `json:"copyUIDGID"`
	Details                bool `json:"details"`
	Digests                bool `json:"digests"`
	Follow                 bool `json:"follow"`
	Force                  bool `json:"force"`
	Forcerm                bool `json:"forcerm"`
	Identity               bool `json:"identity"`
	InsertDefaults         bool `json:"insertDefaults"`
	Link                   bool `json:"link"`
	Logs                   bool `json:"logs"`
	Manifests              bool `json:"manifests"`
	Nocache                bool `json:"nocache"`
	NoOverwriteDirNonDir   bool `json:"noOverwriteDirNonDir"`
	Noprune                bool `json:"noprune"`
	OneShot                bool `json:"one-shot"`
	Pause                  bool `json:"pause"`
	Pull                   bool `json:"pull"`
	Q                      bool `json:"q"`
	Quiet                  bool `json:"quiet"`
	Rm                     bool `json:"rm"`
	RotateManagerToken     bool `json:"rotateManagerToken"`
	RotateManagerUnlockKey bool `json:"rotateManagerUnlockKey"`
	RotateWorkerToken      bool `json:"rotateWorkerToken"`
	SharedSize             bool `json:"shared-size"`
	Size                   bool `json:"size"`
	Squash                 bool `json:"squash"`
	Status                 bool `json:"status"`
	Stderr                 bool `json:"stderr"`
	Stdin                  bool `json:"stdin"`
	Stdout                 bool `json:"stdout"`
	Stream                 bool `json:"stream"`
	Timestamps             bool `json:"timestamps"`
	V                      bool `json:"v"`
	Verbose                bool `json:"verbose"`

	Changes     []string `json:"changes"`
	Extrahosts  []string `json:"extrahosts"`
	Names       []string `json:"names"`
	Platform    []string `json:"platform"`
	Platforms   []string `json:"platforms"`
	Securityopt []string `json:"securityopt"`
	T           []string `json:"t"`
	Type        []string `json:"type"`

	Author           string `json:"author"`
	Buildargs        string `json:"buildargs"`
	Buildid          string `json:"buildid"`
	Cachefrom        string `json:"cachefrom"`
	Cgroupparent     string `json:"cgroupparent"`
	Checkpoint       string `json:"checkpoint"`
	CheckpointDir    string `json:"checkpoint-dir"`
	Comment          string `json:"comment"`
	Condition        string `json:"condition"`
	Container        string `json:"container"`
	Cpuperiod        string `json:"cpuperiod"`
	Cpuquota         string `json:"cpuquota"`
	Cpusetcpus       string `json:"cpusetcpus"`
	Cpusetmems       string `json:"cpusetmems"`
	Cpushares        string `json:"cpushares"`
	DetachKeys       string `json:"detachKeys"`
	Dir              string `json:"dir"`
	Dockerfile       string `json:"dockerfile"`
	Filters          string `json:"filters"`
	FromImage        string `json:"fromImage"`
	FromSrc          string `json:"fromSrc"`
	H                string `json:"h"`
	ID               string `json:"id"`
	Isolation        string `json:"isolation"`
	KeepStorage      string `json:"keep-storage"`
	Labels           string `json:"labels"`
	Limit            string `json:"limit"`
	MaxUsedSpace     string `json:"max-used-space"`
	Memory           string `json:"memory"`
	Memswap          string `json:"memswap"`
	Message          string `json:"message"`
	MinFreeSpace     string `json:"min-free-space"`
	Name             string `json:"name"`
	Networkmode      string `json:"networkmode"`
	Outputs          string `json:"outputs"`
	Path             string `json:"path"`
	PsArgs           string `json:"ps_args"`
	RegistryAuthFrom string `json:"registryAuthFrom"`
	Remote           string `json:"remote"`
	Repo             string `json:"repo"`
	ReservedSpace    string `json:"reserved-space"`
	Rollback         string `json:"rollback"`
	Scope            string `json:"scope"`
	Session          string `json:"session"`
	Shmsize          string `json:"shmsize"`
	Signal           string `json:"signal"`
	Since            string `json:"since"`
	Tag              string `json:"tag"`
	Tail             string `json:"tail"`
	Target           string `json:"target"`
	Term             string `json:"term"`
	Timeout          string `json:"timeout"`
	Ulimits          string `json:"ulimits"`
	Until            string `json:"until"`
	Version          string `json:"version"`
	W                string `json:"w"`
}

var queryFields = func() map[string]int {
	indexes := map[string]int{}
	for field := range reflect.TypeFor[query]().Fields() {
		indexes[field.Tag.Get("json")] = field.Index[0]
	}
	return indexes
}()

func queryOf(r *engine.Request) *query {
	q := &query{}
	for key, values := range r.Query {
		i, known := queryFields[key]
		if !known {
			continue
		}
		switch field := reflect.ValueOf(q).Elem().Field(i).Addr().Interface().(type) {
		case *bool:
			*field = r.Bool(key)
		case *string:
			*field = r.Query.Get(key)
		case *[]string:
			*field = values
		}
	}
	return q
}
