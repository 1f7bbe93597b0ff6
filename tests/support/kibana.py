"""Kibana cannot run in the tests. These do the two parts of its work that we depend on."""

import json
import re
import ssl
import threading
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The captures that panels are tested on. In these, only DAGMan jobs are not chargeable.
CAPTURED_POOLS = ("basic", "compaction", "crash", "dags", "factory", "reruns")
OTHERS = "All others"
_MISSING = "__missing__"


class SavedObjects:
    """Reads a file of saved objects, and asks a real search server what Kibana would ask for each panel."""

    def __init__(self, ndjson):
        self.all = [json.loads(line) for line in ndjson.splitlines()]
        self._by_id = {(each["type"], each["id"]): each for each in self.all}

    def of_type(self, *kinds):
        return [each for each in self.all if each["type"] in kinds]

    def referred(self, holder, name):
        (reference,) = (each for each in holder["references"] if each["name"] == name)
        return self._by_id[reference["type"], reference["id"]]

    def panels(self):
        """By title. A saved search that is on no dashboard is a panel too."""
        placed = {}
        for dashboard in self.of_type("dashboard"):
            for panel in json.loads(dashboard["attributes"]["panelsJSON"]):
                placed[self.referred(dashboard, panel["panelRefName"])["id"]] = dashboard, panel["embeddableConfig"]
        return {
            each["attributes"]["title"].partition(": ")[2]: Panel(
                each, self.referred(each, source_of(each)["indexRefName"]), *placed.get(each["id"], (None, {}))
            )
            for each in self.of_type("visualization", "search")
            if each["references"]
        }


def source_of(saved):
    return json.loads(saved["attributes"]["kibanaSavedObjectMeta"]["searchSourceJSON"])


def scripts_of(view):
    fields = json.loads(view["fields"])
    return {each["name"]: {"source": each["script"], "lang": each["lang"]} for each in fields if each["scripted"]}


class Panel:
    def __init__(self, saved, view, dashboard, config):
        self.attributes, self.view, self.dashboard = saved["attributes"], view["attributes"], dashboard
        self.source, self._own_range = source_of(saved), config.get("timeRange")
        self.aggs = json.loads(self.attributes.get("visState", '{"aggs": []}'))["aggs"]
        self.scripts = scripts_of(self.view)

    def shown(self, server, time_range, search_bar, *, runs_scripts):
        """A saved search's ids in order, or a chart's values for each tuple of bucket names.

        The Elasticsearch here has no scripts, so there a script's division is done on the aggregation's result.
        """
        assert (self.source["query"]["language"], self.source["filter"]) == ("lucene", [])
        filters = [{"query_string": {"query": text}} for text in (self.source["query"]["query"], search_bar) if text]
        if field := self.view.get("timeFieldName"):
            span = self._own_range or time_range
            filters.append({"range": {field: {"gte": span["from"], "lte": span["to"]}}})

        def ask(more=(), **body):
            return server.search(self.view["title"], query={"bool": {"filter": [*filters, *more]}}, **body)

        if self.aggs:
            metrics = [_Metric(agg, self.scripts, runs_scripts) for agg in self.aggs if agg["schema"] == "metric"]
            return dict(_rows(ask, metrics, [], [agg for agg in self.aggs if agg["schema"] != "metric"]))
        order = [*({field: direction} for field, direction in self.attributes["sort"]), "id"]
        return [hit["_id"] for hit in ask(sort=order, _source=False)["hits"]["hits"]]


class _Metric:
    """One measure of a chart: what is asked for it, and its columns in a bucket of the answer."""

    def __init__(self, agg, scripts, runs_scripts):
        self.id, self._type, self._divisor = agg["id"], agg["type"], 1
        source = {"field": agg["params"].get("field")}
        if script := scripts.get(source["field"]):
            stored, divisor = re.search(r"doc\['(\w+)'\]\.value / ([\d.]+)", script["source"]).groups()
            source, self._divisor = ({"script": script}, 1) if runs_scripts else ({"field": stored}, float(divisor))
        if self._type == "percentiles":
            source |= {"percents": agg["params"]["percents"], "keyed": False}
        self.request = None if self._type == "count" else {self._type: source}

    def columns(self, bucket):
        if self._type == "count":
            return [bucket["doc_count"]]
        values = [each["value"] for each in bucket[self.id].get("values", [bucket[self.id]])]
        return [value and value / self._divisor for value in values]


def _rows(ask, metrics, within, splits):
    measured = {metric.id: metric.request for metric in metrics if metric.request}
    if splits and (own_order := splits[0]["params"].get("orderAgg")):
        measured["custom"] = {own_order["type"]: own_order["params"]}
    split = _request(splits[0], measured) if splits else {"filters": {"filters": [{"match_all": {}}]}}
    answer = ask(within, size=0, aggs={"split": split | {"aggs": measured}})["aggregations"]["split"]
    named = []
    for bucket in answer["buckets"]:
        name, clause = _name_and_filter(splits[0], bucket) if splits else (None, None)
        named.append(clause)
        if len(splits) > 1:
            yield from (((name, *key), row) for key, row in _rows(ask, metrics, [*within, clause], splits[1:]))
        elif bucket["doc_count"]:
            yield (name,) if splits else (), [value for metric in metrics for value in metric.columns(bucket)]
    if answer.get("sum_other_doc_count") and (params := splits[0]["params"])["otherBucket"]:
        has_it = [] if params["missingBucket"] else [{"exists": {"field": params["field"]}}]
        rest = [*within, *has_it, {"bool": {"must_not": named}}]
        yield from (((params["otherBucketLabel"], *key), row) for key, row in _rows(ask, metrics, rest, splits[1:]))


def _request(split, measured):
    params = split["params"]
    if split["type"] == "terms":
        order = {params["orderBy"] if params["orderBy"] in measured else "_count": params["order"]}
        options = {"size": params["size"], "order": order} | ({"missing": _MISSING} if params["missingBucket"] else {})
    elif split["type"] == "date_histogram":
        interval = "1d" if params["interval"] == "auto" else params["interval"]
        options = {"calendar_interval": interval, "min_doc_count": params["min_doc_count"]}
    else:
        options = {"ranges": params["ranges"]}
    return {split["type"]: {"field": params["field"]} | options}


def _name_and_filter(split, bucket):
    field = split["params"]["field"]
    if split["type"] == "range":
        return bucket["from"], None
    if split["type"] == "date_histogram":
        unit, length = ("m", 16) if split["params"]["interval"] == "1m" else ("d", 10)
        whole = f"{bucket['key_as_string']}||/{unit}"
        return bucket["key_as_string"][:length], {"range": {field: {"gte": whole, "lte": whole}}}
    if bucket["key"] == _MISSING:
        return split["params"]["missingBucketLabel"], {"bool": {"must_not": {"exists": {"field": field}}}}
    return bucket["key"], {"term": {field: bucket["key"]}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        kibana, body = self.server.kibana, self.rfile.read(int(self.headers["content-length"]))
        (part,) = message_from_bytes(f"content-type: {self.headers['content-type']}\n\n".encode() + body).get_payload()
        assert (part.get_param("name", header="content-disposition"), part.get_filename()[-7:]) == ("file", ".ndjson")
        objects = SavedObjects(part.get_payload(decode=True).decode())
        kibana.imports.append((self.path, self.headers, objects))
        status, answer = kibana.answer or (200, {"success": True, "successCount": len(objects.all)})
        encoded = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(encoded)))
        if status == 307:
            self.send_header("location", "/login?next=1")
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_):
        pass


class ImportServer:
    """Takes imports, and answers with success or as the test says."""

    def __init__(self, certificate=None):
        self.imports, self.answer = [], None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.kibana = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
