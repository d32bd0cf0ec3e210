"""The benchmark. Every figure is a median over rounds in which the contenders alternate."""
