// Package browsertest tests the management page in headless Chromium, which must
// be on PATH. It is a module of its own, so that Warren does not require a
// browser driver.
//
//	go test                    # run the tests
//	go test -screenshots DIR   # and save a picture of each view, in light and dark
package browsertest
