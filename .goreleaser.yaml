version: 2
project_name: foggara

builds:
  - main: ./cmd/foggara
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/foggara/foggara/cmd/foggara/internal/cli.version={{.Version}}"]
    mod_timestamp: "{{.CommitTimestamp}}"
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]

archives:
  - files: [README.md, docs/**/*, docs/*.md, docs/*.svg, examples/scenarios/*.toml, deploy/foggara.service]
    format_overrides:
      - goos: windows
        formats: [zip]

checksum:
  name_template: checksums.txt

release:
  draft: true
