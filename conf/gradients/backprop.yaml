# @package _global_
gradients: null
