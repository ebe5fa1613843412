// Package filesync keeps folders of a user's machine equal to their copies in a mirror, a folder on
// another machine, over one connection. [Local] is the user's end, and [Serve] is the mirror's.
//
// The local end decides everything. It compares each changed path on both sides with the state on
// which they last agreed, and sends requests. The mirror end reports what it holds and carries out
// the requests. Every write on either side names the version that it replaces, so a change made in
// the meantime is never overwritten. The local end believes nothing that the mirror end says about
// which paths it may read or write.
//
// Inside the package, a path is a path in the mirror, as [MirrorPath] gives it. A path of the
// operating system is called native.
package filesync

import (
	"crypto/rand"
	"fmt"
	"path"
	"regexp"
	"runtime"
	"strings"
	"time"
	"unicode"
)

const (
	// FilesDir is the folder of the mirror that holds users' files. Containers must mount nothing outside it.
	FilesDir = "files"
	// IgnoreFile lists the paths that stay out of synchronization, in the syntax of .dockerignore.
	// It counts in a bound folder, and in the folders above and below it.
	IgnoreFile = ".dockgateignore"

	tempPrefix   = ".dockgate-tmp-"
	conflictMark = ".conflict-"
	stampLayout  = "20060102-150405"
	thisOS       = runtime.GOOS
	maxPath      = 4096
)

var (
	windowsDrive    = regexp.MustCompile(`^([A-Za-z]):(/.*)$`)
	windowsShare    = regexp.MustCompile(`^//([^/?.][^/]*/[^/.][^/]*)(/.*)?$`)
	windowsReserved = regexp.MustCompile(`(?i)[\x00-\x1f\\:*?"<>|]|[. ]$|^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)`)
	conflictCopy    = regexp.MustCompile(`^(.+)\.conflict-([0-9]{8}-[0-9]{6})-[a-z2-7]{6}$`)
	gitSpelling     = regexp.MustCompile(`(?i)(^|[/\\])(\.git|git~[0-9]+)[. ]*($|[:/\\])`)
)

// MirrorPath returns where an absolute path of the operating system goos lies in the mirror:
// /home/a is files/home/a, C:\Users\a is files/c/Users/a, and \\host\share\a is files/unc/host/share/a.
// It reads no file, so it resolves neither symbolic links nor letter case. [Local.Add] does.
func MirrorPath(goos, native string) (string, error) {
	volume, rest := "", native
	if goos == "windows" {
		slashed := strings.ReplaceAll(native, `\`, "/")
		slashed = strings.Replace(slashed, "//?/UNC/", "//", 1)
		slashed = strings.TrimPrefix(slashed, "//?/")
		drive := windowsDrive.FindStringSubmatch(slashed)
		share := windowsShare.FindStringSubmatch(slashed)
		switch {
		case drive != nil:
			volume, rest = strings.ToLower(drive[1]), drive[2]
		case share != nil:
			volume, rest = "unc/"+strings.ToLower(share[1]), "/"+share[2]
		default:
			rest = ""
		}
	}
	if !path.IsAbs(rest) || strings.ContainsRune(native, 0) {
		return "", fmt.Errorf("%q is not an absolute path", native)
	}
	return path.Join(FilesDir, volume, path.Clean(rest)), nil
}

// validPath reports whether p is the one spelling of a path below FilesDir.
func validPath(p string) bool {
	return len(p) <= maxPath && below(p, FilesDir) && path.Clean(p) == p && !strings.ContainsRune(p, 0)
}

// below reports whether p lies inside the folder dir.
func below(p, dir string) bool {
	return len(p) > len(dir) && p[len(dir)] == '/' && p[:len(dir)] == dir
}

func within(p, dir string) bool { return p == dir || below(p, dir) }

// parent returns the folder of p, and "" at the top.
func parent(p string) string { return p[:max(strings.LastIndexByte(p, '/'), 0)] }

func baseName(p string) string { return p[strings.LastIndexByte(p, '/')+1:] }

// visible drops the characters that macOS leaves out when it compares names.
func visible(name string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, name)
}

// inGit reports whether some file system would take a part of p for ".git".
func inGit(p string) bool { return gitSpelling.MatchString(visible(p)) }

// canHold reports whether goos stores a file under exactly this name.
func canHold(goos, name string) bool {
	return goos != "windows" || !windowsReserved.MatchString(name)
}

// staysInside reports whether a symbolic link at p leads to a path in dir. A target with ".." after
// a name never does, because that name may be another link.
func staysInside(p, target, dir string) bool {
	if target == "" || path.IsAbs(target) || strings.ContainsAny(target, "\\:\x00") {
		return false
	}
	at := parent(p)
	named := false
	for part := range strings.SplitSeq(target, "/") {
		switch part {
		case "", ".":
		case "..":
			if named {
				return false
			}
			at = parent(at)
		default:
			named = true
		}
	}
	return within(at, dir)
}

// conflictName returns a new name for the version of a file that must make room. The mark comes
// last, so that compilers and include patterns do not pick the copy up.
func conflictName(name string) string { return uniqueName(name, conflictMark) }

// uniqueName adds a mark, the time, and letters that nobody can guess.
func uniqueName(name, mark string) string {
	stem := strings.ToValidUTF8(name[:min(len(name), 200)], "")
	return stem + mark + time.Now().UTC().Format(stampLayout) + "-" + strings.ToLower(rand.Text()[:6])
}
