# NAS-Bench-201 (Dong and Yang, 2020), at the benchmark's own network size.
name: nasbench_macro
