# Settings of openapi-python-client, for scripts/generate-clients.
package_name_override: dagwind_client
literal_enums: true
# Without this, it leaves out the operation that deploys a bundle.
content_type_overrides:
  application/gzip: application/octet-stream
post_hooks:
  - ruff check --isolated --no-cache --no-respect-gitignore --fix-only --select F401,I .
  - ruff format --isolated --no-cache --no-respect-gitignore --line-length 120 .
