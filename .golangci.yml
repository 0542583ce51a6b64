version: "2"
linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - misspell
    - nolintlint
    - unconvert
  settings:
    # cmd -> testnet -> node -> protocols/* -> peerstore -> internal
    depguard:
      rules:
        internal:
          files: ["${base-path}/internal/**"]
          deny:
            - {pkg: github.com/foggara/foggara/cmd, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/testnet, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/node, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/api, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/protocols, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/peerstore, desc: imports point one way}
        peerstore:
          files: ["${base-path}/peerstore/**"]
          deny:
            - {pkg: github.com/foggara/foggara/cmd, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/testnet, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/node, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/api, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/protocols, desc: imports point one way}
        protocols:
          files: ["${base-path}/protocols/**", "!$test"]
          deny:
            - {pkg: github.com/foggara/foggara/cmd, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/testnet, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/node, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/api, desc: imports point one way}
        node:
          files: ["${base-path}/node/**", "!$test"]
          deny:
            - {pkg: github.com/foggara/foggara/cmd, desc: imports point one way}
            - {pkg: github.com/foggara/foggara/testnet, desc: imports point one way}
    forbidigo:
      forbid:
        - pattern: WithForceDirectDial
          msg: it can panic in libp2p when the host closes; use internal/dial
  exclusions:
    generated: lax
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
