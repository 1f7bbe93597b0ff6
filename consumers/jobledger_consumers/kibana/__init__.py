"""This package builds and installs the dashboards for Kibana and OpenSearch Dashboards.

`definitions` describes them with `panels` and `visualizations`. `saved_objects` turns them and the `data_views` into
the file to import, for one `deployment`. The views have `scripted_fields`, such as hours. `importing` sends the file;
`checks` is for `doctor`.
"""
