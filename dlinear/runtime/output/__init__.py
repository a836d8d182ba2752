"""The one writer of models, reports and folders of Parquet, on disks and object stores."""
