"""The entry point of `python -m benchmarks COMMAND`. docs/benchmarks.md has the results and the methods."""

import typer

from benchmarks import ablation, accuracy, campaigns, http, interfaces, peers, scale, soak, stores, writes

COMMANDS = {
    "peers": peers.benchmark_peers,
    "accuracy": accuracy.benchmark_accuracy,
    "interfaces": interfaces.benchmark_interfaces,
    "campaigns": campaigns.benchmark_campaigns,
    "audiences": campaigns.benchmark_audiences,
    "mixed-load": http.benchmark_mixed_load,
    "writes": writes.benchmark_writes,
    "stores": stores.benchmark_stores,
    "scale": scale.benchmark_scale,
    "soak": soak.benchmark_soak,
    "dashboard": interfaces.benchmark_dashboard,
    "ablation": ablation.run_ablation,
}

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for name, command in COMMANDS.items():
    app.command(name)(command)
app()
