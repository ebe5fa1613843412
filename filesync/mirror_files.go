package filesync

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

// get answers opDigest and opGet.
func (m *mirror) get(request *message) message {
	file, e, err := m.tree.open(request.path)
	if err != nil {
		return done(err)
	}
	defer file.Close()
	var sum digest
	if request.op == opDigest || request.old.kind == kindFile && request.old.size == e.size {
		sum, err = readChunks(file, e.size, nil)
	}
	if err == nil && request.op == opGet && (sum == digest{} || sum != request.sum) {
		_ = m.link.send(message{op: opFile, entry: e}) // the sends that follow fail too
		sum, err = readChunks(file, e.size, m.link.sendData)
	}
	answer := done(err)
	answer.entry, answer.sum = e, sum
	return answer
}

// put answers opPut. The answer's data is the name under which a version in conflict was kept.
func (m *mirror) put(request *message, body *content) message {
	f, err := m.tree.folderOf(request.path, request.entry.kind != kindNone)
	if err != nil {
		return done(err)
	}
	name := baseName(request.path)
	old := request.old
	temp, err := m.stage(f, request, body)
	if err != nil {
		return done(err)
	}

	var placed entry
	var kept string
	overwrites := old.kind == kindFile && body != nil
	if overwrites && request.flags&flagInPlace != 0 {
		kept, err = m.overwrite(f, request, temp)
	} else {
		placed, kept, err = m.rename(f, request, temp)
	}
	if err == nil && overwrites {
		placed, err = m.touch(f, name, request.entry.modTime, body.end.sum)
	}
	answer := done(err)
	if err == nil {
		answer.entry, answer.data = placed, []byte(kept)
	}
	return answer
}

// stage prepares what a put asks for. A file gets the owner and mode of the one that it replaces.
func (m *mirror) stage(f *folder, request *message, body *content) (string, error) {
	switch request.entry.kind {
	case kindNone:
		return "", nil
	case kindDir:
		return m.stageDir(f)
	case kindBlocked:
		return "", errProtocol
	}
	return m.tree.stage(f, request.entry, func(file *os.File) error {
		if err := body.copyTo(file); err != nil {
			return err
		}
		if request.old.kind != kindFile {
			return file.Chmod(request.entry.mode)
		}
		info, err := f.Lstat(baseName(request.path))
		if err != nil {
			return err
		}
		return errors.Join(file.Chown(owner(info)), file.Chmod(modeAfter(request, info)))
	})
}

// modeAfter returns the mode that an existing file has after a request.
func modeAfter(request *message, info fs.FileInfo) fs.FileMode {
	mode := info.Mode().Perm()
	uid, _ := owner(info)
	if request.flags&flagWiden != 0 && uid == os.Geteuid() && mode&^0o111 == 0o644 {
		mode |= 0o666
	}
	if request.flags&flagExecutable != 0 {
		mode = withExecutable(mode, request.entry.executable())
	}
	return mode
}

// rename puts temp in the place of the old version. That is kept if it is in conflict, as is a
// folder that still holds something.
func (m *mirror) rename(f *folder, request *message, temp string) (placed entry, kept string, err error) {
	name := baseName(request.path)
	old := request.old
	inTheWay := old.kind == kindDir && temp != "" && errors.Is(f.Remove(name+"/"), fs.ErrExist)
	if inTheWay || request.flags&flagKeep != 0 && old.kind != kindDir {
		kept, err = m.tree.keep(f, name, name)
		if err != nil {
			_ = f.Remove(temp)
			return entry{}, "", err
		}
	}
	if kept != "" || old.kind == kindDir && temp != "" {
		old = entry{}
		m.tree.set(f, name, f.look(name))
	}
	placed, late, err := m.tree.replace(f, name, old, temp)
	if late != "" {
		kept = late
	}
	return placed, kept, err
}

// overwrite copies temp into the old file, which containers have mounted by its inode.
func (m *mirror) overwrite(f *folder, request *message, temp string) (kept string, err error) {
	defer func() { _ = f.Remove(temp) }()
	name := baseName(request.path)
	file, info, err := f.openFile(name, os.O_RDWR)
	if err != nil {
		return "", err
	}
	defer file.Close()
	staged, _, err := f.openFile(temp, os.O_RDONLY)
	if err != nil {
		return "", err
	}
	defer staged.Close()
	if request.flags&flagKeep != 0 {
		kept, err = m.keepCopy(f, name, file, entryOf(info))
		if err != nil {
			return "", err
		}
	}
	if f.look(name) != request.old {
		return "", errChanged
	}
	// Cutting the file afterwards means that no reader finds it empty.
	size, err := io.Copy(file, staged)
	if err != nil {
		return "", err
	}
	return kept, errors.Join(file.Truncate(size), file.Chmod(modeAfter(request, info)))
}

func (m *mirror) keepCopy(f *folder, name string, file *os.File, e entry) (string, error) {
	temp, err := m.tree.stage(f, e, func(duplicate *os.File) error {
		_, err := io.Copy(duplicate, io.NewSectionReader(file, 0, e.size))
		return errors.Join(err, duplicate.Chmod(e.mode))
	})
	if err != nil {
		return "", err
	}
	return m.tree.keep(f, temp, name)
}

// adjust answers opAdjust.
func (m *mirror) adjust(request *message) message {
	f, err := m.tree.folderOf(request.path, false)
	if err != nil {
		return done(err)
	}
	name := baseName(request.path)
	file, info, err := f.openFile(name, os.O_RDONLY)
	if err != nil {
		return done(err)
	}
	defer file.Close()
	if entryOf(info) != request.old {
		return done(errChanged)
	}
	if err := file.Chmod(modeAfter(request, info)); err != nil {
		return done(err)
	}
	placed, err := m.touch(f, name, request.entry.modTime, request.sum)
	answer := done(err)
	answer.entry = placed
	return answer
}

// touch sets a file's time, and raises the events of an ordinary write, IN_MODIFY and IN_CLOSE_WRITE,
// for the watchers in containers that overlook a rename. The new time could hide a container's write,
// so the entry that it returns is doubted unless the content is still want.
func (m *mirror) touch(f *folder, name string, modTime int64, want digest) (entry, error) {
	if err := f.setModTime(name, modTime); err != nil {
		return entry{}, err
	}
	file, info, err := f.openFile(name, os.O_RDWR)
	if err != nil { // a running program cannot be opened for writing
		file, info, err = f.openFile(name, os.O_RDONLY)
	}
	if err != nil {
		return entry{}, err
	}
	defer file.Close()
	e := entryOf(info)
	m.tree.set(f, name, e)
	sum, _ := readChunks(file, e.size, nil) // zero after an error
	if sum != want {
		e = e.doubted()
	}
	return e, nil
}
