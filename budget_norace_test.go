//go:build !race

package warren_test

const underRaceDetector = false
