"""This package builds and installs the dashboards for Kibana and OpenSearch Dashboards.

`definitions` describes them with the types in `panels`. `saved_objects` turns them into the file to import, for one
`deployment`, with the help of `data_views` and `visualizations`. `importing` sends the file; `checks` is for `doctor`.
"""
