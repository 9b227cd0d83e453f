"""Read metrics as Prometheus would."""

from prometheus_client.parser import text_string_to_metric_families


def samples(text):
    families = text_string_to_metric_families(text.decode())
    return [sample for family in families for sample in family.samples]


def value(text, name, **labels):
    (found,) = [s for s in samples(text) if s.name == name and labels.items() <= s.labels.items()]
    return found.value
