"""Speed, memory and protection beside the peers. `make benchmarks` runs them all."""
