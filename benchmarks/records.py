"""Trials on public records, through HTTP. Tests use them too."""

import numpy as np
import polars as pl

CO2 = {"kind": "trend", "channels": ["co2"], "seasons": [{"period": "365.25d", "harmonics": 3}]}
WEEKS = 104


def rms(errors):
    return float(np.sqrt(np.nanmean(np.square(errors))))


def co2_splits(folder, years):
    """For each new year, the weeks before it and the readings of the two years after."""
    frame = pl.read_csv(folder / "co2_weekly.csv", infer_schema=False)
    frame = frame.select(pl.col("date").str.to_date("%Y%m%d"), pl.col("co2").cast(pl.Float64))
    for year in years:
        before = pl.col("date").dt.year() < year
        yield frame.filter(before), frame.filter(~before)["co2"].head(WEEKS).to_numpy()


def co2_forecasts(client, folder, years):
    """Our errors, those of seasonal-naive with drift, and whether our band covered each reading."""
    ours, naive, covered = [], [], []
    for past, future in co2_splits(folder, years):
        client.put("/v1/sessions/co2", json=CO2).raise_for_status()
        body, headers = past.write_csv(), {"content-type": "text/csv"}
        client.post("/v1/sessions/co2/measurements", content=body, headers=headers)
        rows = pl.DataFrame(
            client.get(f"/v1/sessions/co2/forecast?steps={WEEKS}&every=7d").json()["rows"]
        )
        client.delete("/v1/sessions/co2")
        ours.append(rows["co2_expected"].to_numpy() - future)
        inside = (rows["co2_low"].to_numpy() <= future) & (future <= rows["co2_high"].to_numpy())
        covered += inside[~np.isnan(future)].tolist()
        filled = past["co2"].interpolate().to_numpy()
        drift = np.nanmean(filled[52:] - filled[:-52])
        naive.append(np.append(filled[-52:] + drift, filled[-52:] + 2 * drift) - future)
    return ours, naive, covered


def drive_speeds(client, folder):
    """From the logger's positions alone: our speeds and the receiver's own, in m/s."""
    path = folder / "sensors/car_drives/2014-03-26-000-Data.csv"
    parts = {
        "spec": (None, '{"kind": "gps", "channels": ["lat", "lon"]}'),
        "data": (path.name, path.read_bytes()),
    }
    query = "time=millis&precision=ms&rename=latitude:lat&rename=longitude:lon"
    rows = pl.DataFrame(
        client.post(f"/v1/filter?{query}", files=parts).json()["rows"], infer_schema_length=None
    )
    ours = np.hypot(rows["east_speed"].to_numpy(), rows["north_speed"].to_numpy())
    return ours, rows["speed"].to_numpy() / 3.6
