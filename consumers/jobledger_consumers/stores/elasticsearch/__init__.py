"""The store for a site: Elasticsearch 8 or 9, or OpenSearch."""
