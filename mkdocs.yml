site_name: jobledger
site_description: Job accounting for HTCondor and OpenPBS
site_dir: dist/manual
use_directory_urls: false

theme:
  name: readthedocs
  # It would be fetched from another site.
  highlightjs: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start:
      - start/quickstart.md
      - start/concepts.md
      - start/pipeline.md
  - Guides:
      - guides/one-machine.md
      - guides/deploy.md
      - guides/history.md
      - guides/find-a-job.md
      - guides/site.md
      - guides/reports.md
      - guides/capacity.md
      - guides/policy.md
      - guides/billing.md
      - guides/apel.md
      - guides/erase.md
      - guides/queries.md
      - guides/kibana.md
      - guides/webhooks.md
      - guides/dags.md
      - guides/event-logs.md
      - guides/samples.md
      - guides/openpbs.md
      - guides/adstash.md
  - Operations:
      - operations/monitoring.md
      - operations/runbook.md
      - operations/troubleshooting.md
      - operations/doctor.md
      - operations/security.md
      - operations/backup.md
      - operations/retention.md
      - operations/upgrade.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/records.md
      - reference/examples.md
      - reference/figures.md
      - reference/metrics.md
      - reference/events.md
      - reference/event-fields.md
      - reference/search-privileges.md
      - reference/limits.md
      - reference/tested.md
  - Internals:
      - internals/architecture.md
      - internals/adding-a-source.md
      - internals/formats.md
      - internals/benchmarks.md
