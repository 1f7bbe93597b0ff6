"""Data views, dashboards and saved searches for Kibana and OpenSearch Dashboards."""
