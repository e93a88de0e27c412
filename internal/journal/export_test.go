package journal

// PendingChanges counts the entries in the batch that waits to be written.
func (j *Journal) PendingChanges() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.pending.early) + len(j.pending.adds) + len(j.pending.others)
}
