package bus

// In the process, a feed's reader does the work of a group's only worker itself, which
// halves the time of a small event. While like events follow each other it also gives them
// the same job, which takes another sixth off with 8 groups.

// runInReaderLocked reports whether the caller is still the feed's reader.
func (f *feed) runInReaderLocked(j *job, key string) (reading bool) {
	s, returned := j.subscription, false
	f.readerJob = j
	defer func() {
		reading = f.readerJob == j
		if reading && returned {
			f.readerJob = nil
			f.reuseLocked(j)
		} else if reading { // the handler has ended this goroutine
			f.replaceReaderLocked()
		}
		s.workerLeftLocked()
	}()
	s.runUnlocked(&s.reader, j, func() {
		for f.advance(j, key) {
			j.try(s.reader.deadline)
		}
	})
	returned = true
	return reading
}

// advance gives the reader's job the next event, if the last has left no trace in it and
// the members have not changed.
func (f *feed) advance(j *job, key string) bool {
	if j.outcome != settled || j.attempt != 1 || j.suspect || j.failure != nil {
		return false
	}
	s := j.subscription
	s.group.mu.Lock()
	defer s.group.mu.Unlock()
	if f.readerJob != j || f.session.stopping {
		return false
	}
	d, ok := f.consumer.(*embeddedConsumer).nextPlain(key)
	if ok {
		j.delivery, f.inARow = d, 0
		s.reader.deadline, s.reader.reported = s.group.bus.clock.after(s.options.Timeout), false
		s.watchLocked()
	}
	return ok
}

// replaceReaderLocked starts another reader, if this one is running a job.
func (f *feed) replaceReaderLocked() {
	if f.readerJob != nil {
		f.readerJob = nil
		f.session.readers.Go(f.read)
	}
}
