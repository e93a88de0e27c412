package warren

// requeueCount is how often a message has come back to its queue: in all, and
// after a delivery that failed. The two differ only in a quorum queue of a release
// that counts acquisitions.
//
// Both share one word, so that a Delivery stays in registers. While they are equal
// it is just their value. Otherwise its top bit is set, the next 15 are the
// failures, and the rest are the other requeues. Failures are always exact: where
// the word is too small, it is the others that are not counted.
type requeueCount uint32

const (
	splitCount      = 1 << 31
	oneSplitFailure = 1 << 16
	mostSplitFailed = splitCount/oneSplitFailure - 1
	mostSplitOthers = oneSplitFailure - 1
)

func (c requeueCount) parts() (failed, others uint32) {
	if c < splitCount {
		return uint32(c), 0
	}
	return uint32(c-splitCount) / oneSplitFailure, uint32(c) % oneSplitFailure
}

// add counts one more requeue.
func (c requeueCount) add(isFailure bool) requeueCount {
	failed, others := c.parts()
	if isFailure {
		failed = min(failed+1, splitCount-1)
	} else {
		others = min(others+1, mostSplitOthers)
	}
	if others == 0 || failed > mostSplitFailed {
		return requeueCount(failed)
	}
	return requeueCount(splitCount + failed*oneSplitFailure + others)
}

// headers returns what a queue that counts deliveries adds to a redelivery.
func (c requeueCount) headers(withAcquisitions bool) Table {
	failed, others := c.parts()
	headers := Table{}
	if failed > 0 {
		headers[deliveryCountHeader] = int64(failed)
	}
	if withAcquisitions {
		headers["x-acquired-count"] = int64(failed) + int64(others)
	}
	return headers
}
