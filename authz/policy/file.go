package policy

import "os"

// DecodeFile reads a YAML file of one document that is not itself policy, as strictly as policy
// is read. If that goes well it calls check, which may blame fields with [authz.FieldError].
// The error is [Problems].
func DecodeFile(path string, target any, check func() error) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return Problems{fileProblem(path, err)}
	}
	roots, problem := parse(path, data)
	switch {
	case problem != nil:
		return Problems{*problem}
	case len(roots) == 0:
		return Problems{{File: path, Message: "the file is empty"}}
	case len(roots) > 1:
		return Problems{{path, roots[1].Line, "the file must hold one document; put this one in a file of its own"}}
	}
	root := section{loader: newLoader(Options{}), file: path, node: roots[0], line: roots[0].Line}
	if root.decode(target) {
		root.fail(check())
	}
	return root.loader.err()
}
