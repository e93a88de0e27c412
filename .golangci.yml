version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - unconvert
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: example_test\.go
        source: defer events\.Shutdown
        linters: [errcheck]
formatters:
  enable:
    - gofmt
