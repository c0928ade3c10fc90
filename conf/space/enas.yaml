name: enas
blocks: 5
