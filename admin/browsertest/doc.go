// Package browsertest tests the management page in headless Chromium or Firefox,
// which must be on PATH as chromium or firefox-esr. It is a module of its own, so
// that Warren does not require a browser driver.
//
//	go test                    # run the tests in Chromium
//	go test -firefox           # or in Firefox
//	go test -short             # leave out those that wait through outages, or are large
//	go test -screenshots DIR   # and save a picture of each view, in light and dark
package browsertest
