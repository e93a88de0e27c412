package journal

import "github.com/warren/warren/internal/store"

// PutDefinition notes that a definition is new or has changed. It keeps value.
func (j *Journal) PutDefinition(id ID, value []byte) {
	j.define(id, value)
}

// DeleteDefinition notes that a definition has gone. It does nothing for the id 0.
func (j *Journal) DeleteDefinition(id ID) {
	if j != nil && id != 0 {
		j.define(id, nil)
	}
}

func (j *Journal) define(id ID, value []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.redefined = true
	if !j.closed {
		j.pending.others = append(j.pending.others, j.noted(store.Change{Table: store.Definitions, Key: id, Head: value}))
		j.scheduleLocked()
	}
}

// AwaitDefinitions waits until every change to a definition is written, and sets
// *err if that fails. It does nothing if *err is set already.
//
// It is deferred, ahead of any lock, by a call that may change a definition, or
// find one that another call has only just changed.
func (j *Journal) AwaitDefinitions(err *error) {
	if j == nil || *err != nil {
		return
	}
	j.mu.Lock()
	if j.redefined || j.defined.failed() {
		j.defined = j.flushLocked()
	}
	r := j.defined
	j.mu.Unlock()
	*err = r.Wait()
}
