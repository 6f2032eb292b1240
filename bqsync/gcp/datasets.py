"""The deletion of a dataset, which never takes its contents along."""

from bqsync.gcp.catalog import Catalog
from bqsync.gcp.rest import dataset_path
from bqsync.model.names import DatasetName


def delete_if_empty(catalog: Catalog, name: DatasetName) -> None:
    """Delete a dataset. BigQuery refuses one that holds anything."""
    catalog._rest.delete("datasets.delete", dataset_path(name), name)
