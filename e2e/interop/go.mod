// This file keeps node_modules out of the root module's ./... patterns.
module github.com/foggara/foggara/e2e/interop

go 1.26.8
