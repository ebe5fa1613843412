package host

import "regexp"

// For "docker top" the daemon runs the host's ps, and keeps the rows with one of the container's
// process IDs under the heading PID. Renaming or dropping the headings, or a column of several
// words before that one, lets the caller choose rows of the host's, environment included.
var plainPS = regexp.MustCompile(`^[-a-gi-np-zA-NP-Z ]*(o ?((user|uid|group|gid|ppid),)*pid(,[a-z_%]+)*)?( --sort=[-+a-z_%,]+)?$`)

func (s *collector) top() {
	args := s.query("ps_args")
	s.when(!plainPS.MatchString(args), hostPID, "docker top with the options "+show(args))
}
