"""Steps as the rows of CSV files or JSON lines, with images or video beside them."""

import rollreg as rr
from rollreg_table import listing, reader, sample


@rr.hookimpl
def rollreg_formats() -> list[rr.Format]:
    """Provide the `table` format, which gives way to every other."""
    return [
        rr.Format(
            name="table",
            summary="CSV or JSON lines with a row for each step, and images or video",
            api=1,
            layout=listing.LAYOUT,
            sniff=listing.is_table,
            splits=listing.list_splits,
            open=reader.open_table,
            check=reader.check_table,
            sample=sample.write_sample,
            priority=-3,
        )
    ]
